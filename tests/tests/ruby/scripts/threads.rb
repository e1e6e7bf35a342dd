require "zlib"
require_relative "spin"

def compute = for_seconds(1) { count(100_000) }

def compress
  data = Random.bytes(1 << 20)
  for_seconds(1) { Zlib::Deflate.deflate(data) }
end

def in_fiber = for_seconds(0.5) { Fiber.yield count(100_000) }
def wait_for(threads) = threads.each(&:join)

wait_for [Thread.new { compute }, Thread.new { compress }]
fiber = Fiber.new { in_fiber }
fiber.resume while fiber.alive?
