require_relative "spin"

def bottom = for_seconds(0.01) { count(100_000) }
def descend(depth) = depth.zero? ? bottom : [1].each { descend(depth - 1) }

# Often enough for a JIT compiler to take over.
60.times { descend(400) }
