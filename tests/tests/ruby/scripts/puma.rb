# Each worker also runs stackprof, and leaves the samples in which each method was itself running.
require "stackprof"

bind "tcp://127.0.0.1:0"
workers 2
threads 2, 2
preload_app!

on_worker_boot { StackProf.start(mode: :cpu) }
on_worker_shutdown do |index|
  StackProf.stop
  frames = StackProf.results[:frames].values
  File.write("stackprof-#{index}", frames.map { |frame| "#{frame[:samples]} #{frame[:name]}\n" }.join)
end
