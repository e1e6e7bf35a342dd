require_relative "spin"
require_relative "decoy.so"

def work = for_seconds(0.5) { count(100_000) }

def pause
  $stdout.syswrite "0\n"
  $stdin.gets
end

pause
Thread.new { work }.join
pause
