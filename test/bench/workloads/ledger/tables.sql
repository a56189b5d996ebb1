-- 30,000 accounts with an invoice each, of ten charges. Each is numbered within its office and desk.
CREATE TABLE accounts (office INT NOT NULL, desk INT NOT NULL, id INT NOT NULL, owed INT NOT NULL, PRIMARY KEY (office, desk, id));
INSERT INTO accounts SELECT 1 + (n - 1) DIV 15000, 1 + (n - 1) DIV 1500 % 10, 1 + (n - 1) % 1500, CRC32(n * 3) % 1000 FROM numbers WHERE n <= 30000;

CREATE TABLE invoices (office INT NOT NULL, desk INT NOT NULL, id INT NOT NULL, account_id INT NOT NULL, PRIMARY KEY (office, desk, id));
INSERT INTO invoices SELECT office, desk, id, 1 + (id * 7 + desk) % 1500 FROM accounts;

CREATE TABLE charges (
  office INT NOT NULL, desk INT NOT NULL, invoice_id INT NOT NULL, line INT NOT NULL, amount INT NOT NULL, PRIMARY KEY (office, desk, invoice_id, line));
INSERT INTO charges
SELECT office, desk, id, n, CRC32(CONCAT_WS('-', office, desk, id, n)) % 100 FROM invoices JOIN numbers ON n <= 10 ORDER BY 1, 2, 3, 4;

CREATE TABLE referrals (id INT PRIMARY KEY, next_id INT NOT NULL);
INSERT INTO referrals SELECT n, 1 + CRC32(n * 5) % 30000 FROM numbers WHERE n <= 30000;
