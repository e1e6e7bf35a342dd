require_relative "spin"

module Shop
  class Cart
    def heavy(n) = count(3 * n)
    def self.light(n) = count(n)
  end
end

def nap = loop { sleep 1 }

Thread.new { nap }
cart = Shop::Cart.new
for_seconds(Float(ARGV[0])) do
  n = 20_000 + rand(20_000)
  cart.heavy(n)
  Shop::Cart.light(n)
end
