# An idle master that forks a worker for each line that it reads. A worker stays when its job is
# done, since names are read from the living.
require_relative "spin"

def job = for_seconds(0.1) { count(100_000) }

$stdout.sync = true
puts cpu_time
while $stdin.gets
  fork do
    job
    puts cpu_time
    sleep
  end
end
