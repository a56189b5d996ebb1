CREATE TABLE customers (id BIGINT PRIMARY KEY, name VARCHAR(40) NOT NULL, KEY (name));
CREATE TABLE orders (id BIGINT PRIMARY KEY AUTO_INCREMENT, customer_id BIGINT NOT NULL, total BIGINT NOT NULL, KEY (customer_id));
CREATE TABLE invoices (id BIGINT PRIMARY KEY, amount BIGINT NOT NULL, KEY (amount));
CREATE TABLE accounts (email VARCHAR(40) PRIMARY KEY, id BIGINT NOT NULL, KEY (id));
CREATE TABLE clicks (id BIGINT NOT NULL, customer_id BIGINT NOT NULL, PRIMARY KEY (id, customer_id), KEY (customer_id));
CREATE TABLE parcels (order_id BIGINT NOT NULL, customer_id BIGINT NOT NULL, PRIMARY KEY (order_id, customer_id), KEY (customer_id));
CREATE TABLE members (id BIGINT PRIMARY KEY, email VARCHAR(40), phone VARCHAR(20), region INT, number INT, invited_by VARCHAR(40), UNIQUE KEY email (email));
CREATE TABLE carts (id BIGINT PRIMARY KEY, member_id BIGINT, KEY (member_id));
CREATE TABLE lines_of_carts (id BIGINT PRIMARY KEY, cart_id BIGINT, amount INT, KEY (cart_id));
CREATE TABLE extras (line_id BIGINT NOT NULL, name VARCHAR(40) NOT NULL, KEY (line_id));
CREATE TABLE coupons (cart_id BIGINT NOT NULL, code VARCHAR(40) NOT NULL, KEY (cart_id));
CREATE TABLE tickets (id BIGINT PRIMARY KEY AUTO_INCREMENT, member_id BIGINT NOT NULL, state INT);
CREATE TABLE products (id BIGINT PRIMARY KEY, sku VARCHAR(40) NOT NULL, KEY (sku));
CREATE TABLE audit (id BIGINT PRIMARY KEY);

CREATE VIEW big_orders (id, buyer, total) AS select `orders`.`id` AS `id`,`orders`.`customer_id` AS `buyer`,`orders`.`total` AS `total` from `orders` where (`orders`.`total` > 100);
CREATE VIEW spending (customer_id, spent) AS select `orders`.`customer_id` AS `customer_id`,sum(`orders`.`total`) AS `spent` from `orders` group by `orders`.`customer_id`;

CREATE FUNCTION twice(n INT) RETURNS INT RETURN 2 * n;
CREATE PROCEDURE note(n INT) INSERT INTO audit VALUES (n);
CREATE PROCEDURE christen(called VARCHAR(40), who BIGINT) UPDATE customers SET name = called WHERE id = who;
