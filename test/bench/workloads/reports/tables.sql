-- A furniture wholesaler's seven years: 250,000 orders with 1,000,000 items.
CREATE TABLE zones (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL);
INSERT INTO zones VALUES (1, 'Coast'), (2, 'Highlands'), (3, 'Islands'), (4, 'Lakes'), (5, 'Plains');

CREATE TABLE countries (id INT PRIMARY KEY, zone_id INT NOT NULL, name VARCHAR(20) NOT NULL);
INSERT INTO countries
SELECT n, 1 + n % 5, CONCAT(ELT(1 + n % 5, 'Al', 'Bre', 'Cor', 'Dun', 'Es'), ELT(1 + (n - 1) DIV 5, 'via', 'land', 'mark', 'tania', 'dor'))
FROM numbers WHERE n <= 25;

CREATE TABLE suppliers (
  id INT PRIMARY KEY, country_id INT NOT NULL, name VARCHAR(30) NOT NULL, street VARCHAR(40) NOT NULL, phone CHAR(14) NOT NULL,
  balance DECIMAL(12, 2) NOT NULL, remark VARCHAR(100) NOT NULL);
INSERT INTO suppliers
SELECT n, 1 + CRC32(n * 3) % 25, CONCAT('Workshop ', LPAD(n, 5, '0')), CONCAT(n % 200, ' ', LEFT(MD5(n), 14), ' Road'),
  CONCAT(40 + CRC32(n * 3) % 25, ' ', LPAD(CRC32(n * 5), 11, '0')), CRC32(n * 7) % 1100000 / 100 - 1000,
  CONCAT(MD5(-n), IF(n % 199 = 0, ' banned after an audit ', ' met at a trade fair '), LEFT(MD5(n), 8))
FROM numbers WHERE n <= 1600;

CREATE TABLE customers (
  id INT PRIMARY KEY, country_id INT NOT NULL, name VARCHAR(30) NOT NULL, street VARCHAR(40) NOT NULL, phone CHAR(14) NOT NULL,
  balance DECIMAL(12, 2) NOT NULL, trade VARCHAR(10) NOT NULL, remark VARCHAR(120) NOT NULL);
INSERT INTO customers
SELECT n, 1 + CRC32(n * 11) % 25, CONCAT('Buyer ', LPAD(n, 7, '0')), CONCAT(n % 300, ' ', LEFT(MD5(n), 14), ' Street'),
  CONCAT(40 + CRC32(n * 11) % 25, ' ', LPAD(CRC32(n * 13), 11, '0')), CRC32(n * 17) % 1100000 / 100 - 1000,
  ELT(1 + CRC32(n * 19) % 5, 'hotels', 'offices', 'schools', 'shops', 'clinics'), CONCAT(MD5(-n), ' came by ', MD5(n))
FROM numbers WHERE n <= 24000;

CREATE TABLE products (
  id INT PRIMARY KEY, name VARCHAR(60) NOT NULL, maker VARCHAR(20) NOT NULL, brand VARCHAR(10) NOT NULL, style VARCHAR(30) NOT NULL,
  width INT NOT NULL, packing VARCHAR(15) NOT NULL, list_price DECIMAL(12, 2) NOT NULL, remark VARCHAR(25) NOT NULL);
INSERT INTO products
SELECT n,
  CONCAT_WS(' ', ELT(1 + CRC32(n * 23) % 10, 'Nordic', 'Alpine', 'Urban', 'Rustic', 'Royal', 'Plain', 'Retro', 'Garden', 'Studio', 'Harbour'),
    ELT(1 + CRC32(n * 29) % 10, 'chair', 'table', 'shelf', 'bench', 'stool', 'desk', 'bed', 'chest', 'rack', 'screen'), 'in',
    ELT(1 + CRC32(n * 31) % 18, 'amber', 'black', 'cream', 'grey', 'jade', 'lilac', 'mint', 'ochre', 'pearl', 'plum', 'ruby', 'rust', 'sage',
      'sand', 'slate', 'teal', 'umber', 'white'), n),
  CONCAT('Factory ', 1 + CRC32(n * 37) % 5), CONCAT('Line ', CHAR(65 + CRC32(n * 37) % 25 USING ascii)),
  CONCAT_WS(' ', ELT(1 + CRC32(n * 41) % 6, 'basic', 'classic', 'deluxe', 'folding', 'outlet', 'stacking'),
    ELT(1 + CRC32(n * 43) % 5, 'oiled', 'painted', 'raw', 'stained', 'waxed'), ELT(1 + CRC32(n * 47) % 5, 'ash', 'birch', 'oak', 'pine', 'teak')),
  1 + CRC32(n * 53) % 50,
  CONCAT_WS(' ', ELT(1 + CRC32(n * 59) % 5, 'tiny', 'short', 'flat', 'tall', 'huge'),
    ELT(1 + CRC32(n * 61) % 8, 'carton', 'crate', 'pallet', 'sack', 'sleeve', 'tray', 'tube', 'bundle')),
  900 + n % 1100 + n % 97 / 100, LEFT(MD5(n), 14)
FROM numbers WHERE n <= 32000;

-- Four suppliers offer each product.
CREATE TABLE offers (
  id INT PRIMARY KEY, product_id INT NOT NULL, supplier_id INT NOT NULL, stock INT NOT NULL, cost DECIMAL(12, 2) NOT NULL,
  remark VARCHAR(200) NOT NULL);
INSERT INTO offers
SELECT n, (n + 3) DIV 4, 1 + (CRC32((n + 3) DIV 4 * 67) + n % 4 * 401) % 1600, 1 + CRC32(n * 71) % 9999, 1 + CRC32(n * 73) % 99900 / 100,
  CONCAT_WS(' ', MD5(n), SHA1(n), SHA1(-n))
FROM numbers WHERE n <= 128000;

-- A third of the customers have never ordered.
CREATE TABLE orders (
  id INT PRIMARY KEY, customer_id INT NOT NULL, state VARCHAR(6) NOT NULL, total DECIMAL(12, 2) NOT NULL, placed DATE NOT NULL,
  urgency VARCHAR(10) NOT NULL, agent VARCHAR(15) NOT NULL, floor_no INT NOT NULL, remark VARCHAR(80) NOT NULL);
INSERT INTO orders
SELECT n, 1 + CRC32(n * 79) % 16000 * 3 DIV 2, IF(CRC32(n * 83) % 2400 < 1200, 'closed', 'open'), 1000 + CRC32(n * 89) % 40000000 / 100,
  '2018-01-01' + INTERVAL CRC32(n * 83) % 2400 DAY, ELT(1 + CRC32(n * 97) % 5, 'at once', 'soon', 'usual', 'slow', 'whenever'),
  CONCAT('Agent ', CRC32(n * 101) % 170), n % 3, CONCAT(LEFT(MD5(n), 20), IF(n % 89 = 0, ' sample, sent free ', ' ring at the gate '), n)
FROM numbers WHERE n <= 250000;

-- An order has from one to seven items.
CREATE TABLE items (
  order_id INT NOT NULL, line INT NOT NULL, product_id INT NOT NULL, supplier_id INT NOT NULL,
  units INT NOT NULL, price DECIMAL(12, 2) NOT NULL, rebate DECIMAL(4, 2) NOT NULL, duty DECIMAL(4, 2) NOT NULL,
  outcome VARCHAR(8) NOT NULL, billing VARCHAR(4) NOT NULL, sent DATE NOT NULL, promised DATE NOT NULL, arrived DATE NOT NULL,
  handover VARCHAR(20) NOT NULL, carrier VARCHAR(10) NOT NULL, remark VARCHAR(44) NOT NULL, PRIMARY KEY (order_id, line));
INSERT INTO items
SELECT order_id, line, product_id, 1 + (CRC32(product_id * 67) + CRC32(n * 107) % 4 * 401) % 1600,
  units, units * (900 + product_id % 1100 + product_id % 97 / 100), CRC32(n * 109) % 11 / 100, CRC32(n * 113) % 9 / 100,
  IF(sent > '2021-06-01', 'pending', ELT(1 + CRC32(n * 127) % 2, 'kept', 'returned')), IF(sent > '2021-06-15', 'due', 'paid'),
  sent, placed + INTERVAL 30 + CRC32(n * 131) % 61 DAY, sent + INTERVAL 1 + CRC32(n * 137) % 30 DAY,
  ELT(1 + CRC32(n * 139) % 4, 'signed for', 'left at the door', 'picked up', 'assembled'),
  ELT(1 + CRC32(n * 149) % 7, 'barge', 'bicycle', 'courier', 'lorry', 'plane', 'train', 'van'), CONCAT('lot ', n * 7919, ' of ', CRC32(n))
FROM (
  SELECT o.id AS order_id, l.n AS line, o.id * 8 + l.n AS n, o.placed, 1 + CRC32((o.id * 8 + l.n) * 103) % 32000 AS product_id,
    1 + CRC32((o.id * 8 + l.n) * 151) % 50 AS units, o.placed + INTERVAL 1 + CRC32((o.id * 8 + l.n) * 157) % 120 DAY AS sent
  FROM orders o STRAIGHT_JOIN numbers l ON l.n <= 7 AND l.n <= 1 + (o.id + 1) * 4 % 7) drawn
ORDER BY order_id, line;
