# For each line of its input, does the same work under DEPTH different methods, and prints how long
# that took. If the file use-stackprof exists, stackprof runs meanwhile.
require "stackprof"

DEPTH = Integer(ARGV[0])
DEPTH.times do |n|
  eval("class Layer#{n}; def self.call = #{n + 1 < DEPTH ? "Layer#{n + 1}.call" : "work"}; end",
       TOPLEVEL_BINDING, "layer#{n / 3}.rb")
end

def work(i = 0) = (i += 1 while i < 6_000_000)
def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

$stdout.sync = true
while $stdin.gets
  StackProf.start(mode: :cpu, interval: 1_000_000 / 99, raw: true) if File.exist?("use-stackprof")
  began = now
  Layer0.call
  took = now - began
  StackProf.results if StackProf.stop
  puts took
end
