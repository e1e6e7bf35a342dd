# A small shop. Its report action is the hot one, and has five methods of clearly different cost.
class Report
  def totals(i = 0) = (i += 1 while i < 480_000)
  def taxes(i = 0) = (i += 1 while i < 280_000)
  def discounts(i = 0) = (i += 1 while i < 160_000)
  def shipping(i = 0) = (i += 1 while i < 90_000)
  def currency(i = 0) = (i += 1 while i < 45_000)
end

class ShopController
  def report
    report = Report.new
    report.totals
    report.taxes
    report.discounts
    report.shipping
    report.currency
    "report"
  end

  def index = (1..200).map { |item| "item #{item}" }.join(", ")
end
