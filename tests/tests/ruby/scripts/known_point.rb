# Prints its own backtrace at one point, then burns CPU there.
require_relative "spin"

def known_point
  caller_locations.reverse_each { |at| puts [at.label, at.path, at.lineno].join("\t") }
  for_seconds(0.6) { count(100_000) }
end

module Outer
  module Mixin
    def mixed_in
      "uses $~" =~ /uses/
      yield
    end
  end

  class Inner
    include Mixin

    define_method(:defined) do
      mixed_in { known_point }
    end

    def self.start
      { key: 1 }.each_pair do
        (1..1).each do
          new.defined
        end
      end
    end
  end

  def self.run = Inner.start
end

Outer.run
