CREATE TABLE products (id INT PRIMARY KEY AUTO_INCREMENT, name VARCHAR(40) NOT NULL, price DECIMAL(8,2) NOT NULL);
CREATE TABLE customers (
  id BIGINT PRIMARY KEY AUTO_INCREMENT,
  name VARCHAR(40) NOT NULL,
  email VARCHAR(80) COLLATE utf8mb4_general_ci UNIQUE,
  city VARCHAR(40) NOT NULL,
  credit DECIMAL(10,2) NOT NULL DEFAULT 100
);
CREATE TABLE orders (
  id BIGINT PRIMARY KEY AUTO_INCREMENT,
  customer_id BIGINT NOT NULL,
  product_id INT NOT NULL,
  total DECIMAL(10,2) NOT NULL,
  placed_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP,
  FOREIGN KEY (customer_id) REFERENCES customers (id),
  FOREIGN KEY (product_id) REFERENCES products (id)
);
CREATE TABLE parcels (
  id BIGINT PRIMARY KEY AUTO_INCREMENT,
  order_id BIGINT NOT NULL,
  grams INT NOT NULL,
  FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE
);
CREATE TABLE accounts (email VARCHAR(80) COLLATE utf8mb4_general_ci PRIMARY KEY, customer_id BIGINT NOT NULL);
CREATE TABLE invoices (id INT PRIMARY KEY, customer_id BIGINT NOT NULL, amount DECIMAL(10,2) NOT NULL);
INSERT INTO products (name, price) VALUES ('Kettle', 39.90), ('Teapot', 24.50), ('Mug', 7.25), ('Grinder', 89.00), ('Scale', 19.99);
INSERT INTO customers (name, email, city) VALUES
  ('Harbour Café', 'harbour@example.com', 'Oslo'), ('Corner Bakery', 'bakery@example.com', 'Lyon'), ('Tea House', 'tea@example.com', 'Kyoto'),
  ('Night Market', 'market@example.com', 'Taipei'), ('Hill Roasters', 'roasters@example.com', 'Nairobi'), ('Station Kiosk', 'kiosk@example.com', 'Porto'),
  ('Book Bar', 'books@example.com', 'Zürich'), ('Garden Bistro', 'bistro@example.com', 'Lima');
INSERT INTO orders (customer_id, product_id, total) VALUES
  (1, 1, 39.90), (1, 3, 43.50), (2, 5, 19.99), (3, 2, 122.50), (3, 1, 79.80), (3, 3, 87.00), (4, 3, 145.00), (5, 4, 267.00),
  (5, 5, 39.98), (6, 3, 14.50), (7, 2, 49.00), (7, 4, 89.00), (8, 1, 119.70), (8, 3, 58.00), (2, 4, 178.00), (4, 2, 24.50);
INSERT INTO parcels (order_id, grams) VALUES (1, 1200), (2, 2100), (3, 450), (4, 3000), (4, 1500), (7, 3600), (7, 3400), (8, 5400);
INSERT INTO accounts VALUES
  ('harbour@example.com', 1), ('bakery@example.com', 2), ('tea@example.com', 3), ('market@example.com', 4),
  ('roasters@example.com', 5), ('kiosk@example.com', 6), ('books@example.com', 7), ('bistro@example.com', 8);
INSERT INTO invoices VALUES (997, 1, 83.40), (998, 2, 197.99), (999, 3, 289.30), (1000, 4, 169.50), (1001, 5, 306.98), (1002, 7, 138.00);
