# Class N's method N calls only class N's helper, so that any mix-up of names shows.
require_relative "spin"

def define(n)
  garbage = Array.new(300) { |i| "garbage #{i}" }
  eval(<<~RUBY, TOPLEVEL_BINDING, "file#{n}.rb")
    class Class#{n}
      def method#{n} = helper#{n}
      def helper#{n} = count(20_000)
    end
  RUBY
  garbage.clear
  Object.const_get("Class#{n}").new.method("method#{n}")
end

# Some methods last, and some are freed a few rounds after they are made.
lasting = (1..10).map { |n| define(n) }
passing = []
n = 10
for_seconds(Float(ARGV[0])) do
  3.times { passing << define(n += 1) }
  Object.send(:remove_const, passing.shift.owner.name) while passing.size > 12
  (lasting + passing).each(&:call)
  GC.compact
end
