-- 1. Totals by outcome
SELECT outcome, billing, COUNT(*) AS items, SUM(units) AS units, AVG(units) AS usual_units, SUM(price) AS gross, AVG(price) AS usual_price,
  AVG(rebate) AS usual_rebate, SUM(price - price * rebate) AS net, SUM((price - price * rebate) * (1 + duty)) AS with_duty
FROM items
WHERE sent < '2024-09-01'
GROUP BY outcome, billing
ORDER BY outcome, billing;

-- 2. The cheapest offers in a zone
SELECT p.id, p.maker, s.name, s.balance, s.street, s.phone, s.remark, c.name AS country
FROM products p
JOIN offers f ON f.product_id = p.id
JOIN suppliers s ON s.id = f.supplier_id
JOIN countries c ON c.id = s.country_id
JOIN zones z ON z.id = c.zone_id
WHERE p.width = 32 AND p.style LIKE '% oak' AND z.name = 'Lakes' AND f.cost = (
  SELECT MIN(rival.cost)
  FROM offers rival
  JOIN suppliers rs ON rs.id = rival.supplier_id
  JOIN countries rc ON rc.id = rs.country_id
  JOIN zones rz ON rz.id = rc.zone_id
  WHERE rival.product_id = p.id AND rz.name = 'Lakes')
ORDER BY s.balance DESC, s.name, p.id
LIMIT 100;

-- 3. The largest orders not yet sent
SELECT o.id, o.placed, o.floor_no, SUM(i.price - i.price * i.rebate) AS waiting
FROM customers c
JOIN orders o ON o.customer_id = c.id
JOIN items i ON i.order_id = o.id
WHERE c.trade = 'hotels' AND o.placed < '2021-04-10' AND i.sent > '2021-04-10'
GROUP BY o.id, o.placed, o.floor_no
ORDER BY waiting DESC, o.id
LIMIT 10;

-- 4. Orders with a late item
SELECT o.urgency, COUNT(*) AS late_orders
FROM orders o
WHERE o.placed BETWEEN '2020-04-01' AND '2020-06-30' AND EXISTS (SELECT 1 FROM items i WHERE i.order_id = o.id AND i.arrived > i.promised)
GROUP BY o.urgency
ORDER BY o.urgency;

-- 5. Sales within one country
SELECT n.name, SUM(i.price - i.price * i.rebate) AS net
FROM orders o
JOIN items i ON i.order_id = o.id
JOIN customers c ON c.id = o.customer_id
JOIN suppliers s ON s.id = i.supplier_id AND s.country_id = c.country_id
JOIN countries n ON n.id = s.country_id
JOIN zones z ON z.id = n.zone_id
WHERE z.name = 'Coast' AND o.placed BETWEEN '2022-01-01' AND '2022-12-31'
GROUP BY n.name
ORDER BY net DESC, n.name;

-- 6. The cost of small rebates
SELECT SUM(price * rebate) AS given_away
FROM items
WHERE sent BETWEEN '2019-01-01' AND '2019-12-31' AND rebate BETWEEN 0.02 AND 0.04 AND units <= 22;

-- 7. Trade between two countries
SELECT origin, destination, sent_in, SUM(net) AS net
FROM (
  SELECT a.name AS origin, b.name AS destination, YEAR(i.sent) AS sent_in, i.price - i.price * i.rebate AS net
  FROM items i
  JOIN orders o ON o.id = i.order_id
  JOIN suppliers s ON s.id = i.supplier_id
  JOIN customers c ON c.id = o.customer_id
  JOIN countries a ON a.id = s.country_id
  JOIN countries b ON b.id = c.country_id
  WHERE i.sent BETWEEN '2021-01-01' AND '2022-12-31'
    AND (a.name = 'Alvia' AND b.name = 'Cormark' OR a.name = 'Cormark' AND b.name = 'Alvia')) crossings
GROUP BY origin, destination, sent_in
ORDER BY origin, destination, sent_in;

-- 8. One country's share of a zone's market
SELECT placed_in, SUM(CASE origin WHEN 'Dunland' THEN net ELSE 0 END) / SUM(net) AS share
FROM (
  SELECT YEAR(o.placed) AS placed_in, a.name AS origin, i.price - i.price * i.rebate AS net
  FROM products p
  JOIN items i ON i.product_id = p.id
  JOIN orders o ON o.id = i.order_id
  JOIN customers c ON c.id = o.customer_id
  JOIN countries b ON b.id = c.country_id
  JOIN zones z ON z.id = b.zone_id
  JOIN suppliers s ON s.id = i.supplier_id
  JOIN countries a ON a.id = s.country_id
  WHERE p.style = 'folding waxed teak' AND z.name = 'Islands' AND o.placed BETWEEN '2021-01-01' AND '2022-12-31') sales
GROUP BY placed_in
ORDER BY placed_in;

-- 9. The margin on one colour
SELECT origin, placed_in, SUM(margin) AS margin
FROM (
  SELECT n.name AS origin, YEAR(o.placed) AS placed_in, i.price - i.price * i.rebate - i.units * f.cost AS margin
  FROM products p
  JOIN items i ON i.product_id = p.id
  JOIN offers f ON f.product_id = i.product_id AND f.supplier_id = i.supplier_id
  JOIN orders o ON o.id = i.order_id
  JOIN suppliers s ON s.id = i.supplier_id
  JOIN countries n ON n.id = s.country_id
  WHERE p.name LIKE '%teal%') sales
GROUP BY origin, placed_in
ORDER BY origin, placed_in DESC;

-- 10. The customers who return most
SELECT c.id, c.name, c.street, c.phone, c.balance, c.remark, n.name AS country, SUM(i.price - i.price * i.rebate) AS refunded
FROM customers c
JOIN countries n ON n.id = c.country_id
JOIN orders o ON o.customer_id = c.id
JOIN items i ON i.order_id = o.id
WHERE i.outcome = 'returned' AND o.placed BETWEEN '2019-07-01' AND '2019-09-30'
GROUP BY c.id, c.name, c.street, c.phone, c.balance, c.remark, n.name
ORDER BY refunded DESC, c.id
LIMIT 20;

-- 11. The bulk of one country's stock
SELECT f.product_id, SUM(f.stock * f.cost) AS worth
FROM offers f
JOIN suppliers s ON s.id = f.supplier_id
JOIN countries n ON n.id = s.country_id
WHERE n.name = 'Estania'
GROUP BY f.product_id
HAVING SUM(f.stock * f.cost) > (
  SELECT 0.0006 * SUM(af.stock * af.cost)
  FROM offers af
  JOIN suppliers asu ON asu.id = af.supplier_id
  JOIN countries an ON an.id = asu.country_id
  WHERE an.name = 'Estania')
ORDER BY worth DESC, f.product_id;

-- 12. Delays by carrier
SELECT i.carrier, SUM(CASE WHEN o.urgency IN ('at once', 'soon') THEN 1 ELSE 0 END) AS pressing,
  SUM(CASE WHEN o.urgency NOT IN ('at once', 'soon') THEN 1 ELSE 0 END) AS others
FROM items i
JOIN orders o ON o.id = i.order_id
WHERE i.carrier IN ('barge', 'van') AND i.sent < i.promised AND i.arrived > i.promised AND i.arrived BETWEEN '2023-01-01' AND '2023-12-31'
GROUP BY i.carrier
ORDER BY i.carrier;

-- 13. Customers by their number of orders
SELECT paid_orders, COUNT(*) AS customers
FROM (
  SELECT c.id, COUNT(o.id) AS paid_orders
  FROM customers c
  LEFT JOIN orders o ON o.customer_id = c.id AND o.remark NOT LIKE '%sample%free%'
  GROUP BY c.id) counted
GROUP BY paid_orders
ORDER BY customers DESC, paid_orders;

-- 14. The outlet's share of a month
SELECT 100 * SUM(CASE WHEN p.style LIKE 'outlet %' THEN i.price - i.price * i.rebate ELSE 0 END) / SUM(i.price - i.price * i.rebate) AS percent
FROM items i
JOIN products p ON p.id = i.product_id
WHERE i.sent BETWEEN '2022-05-01' AND '2022-05-31';

-- 15. The best supplier of a quarter
WITH takings AS (
  SELECT supplier_id, SUM(price - price * rebate) AS net FROM items WHERE sent BETWEEN '2023-04-01' AND '2023-06-30' GROUP BY supplier_id)
SELECT s.id, s.name, s.street, s.phone, t.net
FROM takings t
JOIN suppliers s ON s.id = t.supplier_id
WHERE t.net = (SELECT MAX(net) FROM takings)
ORDER BY s.id;

-- 16. How many suppliers each kind of product has
SELECT p.brand, p.style, p.width, COUNT(DISTINCT f.supplier_id) AS suppliers
FROM products p
JOIN offers f ON f.product_id = p.id
WHERE p.width IN (4, 8, 12, 20, 28, 33, 40, 48) AND p.brand <> 'Line K' AND p.style NOT LIKE 'deluxe raw %'
  AND f.supplier_id NOT IN (SELECT id FROM suppliers WHERE remark LIKE '%banned%audit%')
GROUP BY p.brand, p.style, p.width
ORDER BY suppliers DESC, p.brand, p.style, p.width;

-- 17. Sales in unusually small lots
SELECT SUM(i.price) / 7 AS each_year
FROM products p
JOIN items i ON i.product_id = p.id
WHERE p.brand = 'Line F' AND p.packing = 'flat crate' AND i.units < (SELECT AVG(other.units) / 4 FROM items other WHERE other.product_id = p.id);

-- 18. Who has placed the bulkiest orders
SELECT c.id, c.name, o.id AS order_id, o.placed, o.total, SUM(i.units) AS units
FROM orders o
JOIN customers c ON c.id = o.customer_id
JOIN items i ON i.order_id = o.id
WHERE o.id IN (SELECT order_id FROM items GROUP BY order_id HAVING SUM(units) > 300)
GROUP BY c.id, c.name, o.id, o.placed, o.total
ORDER BY o.total DESC, o.id
LIMIT 100;

-- 19. Three campaigns together
SELECT SUM(i.price - i.price * i.rebate) AS net
FROM items i, products p
WHERE (p.id = i.product_id AND i.handover = 'assembled' AND i.carrier IN ('plane', 'courier') AND i.units BETWEEN 2 AND 12
    AND p.brand = 'Line B' AND p.width <= 8 AND p.packing IN ('tiny carton', 'tiny sack', 'tiny tray', 'tiny tube'))
  OR (p.id = i.product_id AND i.handover = 'assembled' AND i.carrier IN ('plane', 'courier') AND i.units BETWEEN 14 AND 24
    AND p.brand = 'Line M' AND p.width <= 12 AND p.packing IN ('flat carton', 'flat crate', 'flat sleeve', 'flat bundle'))
  OR (p.id = i.product_id AND i.handover = 'assembled' AND i.carrier IN ('plane', 'courier') AND i.units BETWEEN 25 AND 35
    AND p.brand = 'Line T' AND p.width <= 16 AND p.packing IN ('huge carton', 'huge crate', 'huge pallet', 'huge sack'));

-- 20. Suppliers with too much in stock
SELECT s.name, s.street
FROM suppliers s
JOIN countries n ON n.id = s.country_id
WHERE n.name = 'Bredor' AND s.id IN (
  SELECT f.supplier_id
  FROM offers f
  WHERE f.product_id IN (SELECT id FROM products WHERE name LIKE 'Alpine bench %') AND f.stock > (
    SELECT SUM(i.units) / 2
    FROM items i
    WHERE i.product_id = f.product_id AND i.supplier_id = f.supplier_id AND i.sent BETWEEN '2020-01-01' AND '2020-12-31'))
ORDER BY s.name;

-- 21. Suppliers who alone held up an order
SELECT s.name, COUNT(*) AS held_up
FROM suppliers s
JOIN countries n ON n.id = s.country_id
JOIN items late ON late.supplier_id = s.id
JOIN orders o ON o.id = late.order_id
WHERE n.name = 'Corvia' AND o.state = 'closed' AND late.arrived > late.promised
  AND EXISTS (SELECT 1 FROM items other WHERE other.order_id = late.order_id AND other.supplier_id <> late.supplier_id)
  AND NOT EXISTS (
    SELECT 1 FROM items too WHERE too.order_id = late.order_id AND too.supplier_id <> late.supplier_id AND too.arrived > too.promised)
GROUP BY s.name
ORDER BY held_up DESC, s.name
LIMIT 100;

-- 22. Wealthy customers without an order
SELECT prefix, COUNT(*) AS customers, SUM(balance) AS balance
FROM (
  SELECT LEFT(c.phone, 2) AS prefix, c.balance
  FROM customers c
  WHERE LEFT(c.phone, 2) IN ('41', '44', '47', '52', '55', '58', '63')
    AND NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.id)
    AND c.balance > (SELECT AVG(balance) FROM customers WHERE balance > 0 AND LEFT(phone, 2) IN ('41', '44', '47', '52', '55', '58', '63'))) idle
GROUP BY prefix
ORDER BY prefix;
