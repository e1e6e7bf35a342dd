# Names are read while the process lives, and on a loaded machine the observer can be late.
sleep 0.2
at_exit { sleep 0.2 }

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

# Yields until this thread has used that much more CPU time.
def for_seconds(seconds)
  stop = cpu_time + seconds * Float(ENV.fetch("OBSERVER_TEST_STRETCH", 1))
  yield while cpu_time < stop
end

def count(times)
  i = 0
  i += 1 while i < times
end
