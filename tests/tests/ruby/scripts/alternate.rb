require_relative "spin"

LIST = [1, 2, 3].freeze

def a = LIST.map { |item| item + 1 }
def b = count(12)

for_seconds(Float(ARGV[0])) do
  i = 0
  while (i += 1) < 10_000
    a
    b
  end
end
