<?php

// Runs a shop with PDO and native prepares.

declare(strict_types=1);

/** @param list<int|string|null> $values */
function run(PDO $db, string $sql, array $values = []): PDOStatement
{
    $statement = $db->prepare($sql);
    $statement->execute($values);
    return $statement;
}

function show(PDOStatement $statement): void
{
    echo json_encode($statement->fetchAll(PDO::FETCH_ASSOC), JSON_THROW_ON_ERROR), "\n";
}

function migrate(PDO $db): void
{
    run($db, "SET NAMES 'utf8mb4' COLLATE 'utf8mb4_unicode_ci'");
    run($db, "SET time_zone = '+02:00', SESSION sql_mode = 'ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES'");
    run($db, 'CREATE TABLE products (id INT AUTO_INCREMENT PRIMARY KEY, sku VARCHAR(20) UNIQUE, price DECIMAL(8,2))');
    run($db, 'CREATE TABLE customers (id BIGINT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(40), email VARCHAR(80))');
    run($db, 'CREATE TABLE orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, customer_id BIGINT NOT NULL,
        product_id INT NOT NULL, quantity INT NOT NULL, placed TIMESTAMP NULL)');
    $db->exec('ALTER TABLE customers ADD UNIQUE (email);
        ALTER TABLE orders ADD UNIQUE one_each (customer_id, product_id);
        ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE;
        ALTER TABLE orders ADD FOREIGN KEY (product_id) REFERENCES products (id)');
}

function fill(PDO $db): void
{
    run($db, 'INSERT INTO products (sku, price) VALUES (?, ?)', ['tea', '3.50']);
    $tea = $db->lastInsertId();
    $values = [];
    foreach (['Ann', 'Bob', 'Cy', 'Di', 'Ed', 'Flo', 'Gus', 'Zoë'] as $name) {
        array_push($values, $name, "$name@example.com");
    }
    run($db, 'INSERT INTO customers (name, email) VALUES (?, ?)' . str_repeat(', (?, ?)', 7), $values);
    $first = (int) $db->lastInsertId();
    $order = $db->prepare('INSERT INTO orders (customer_id, product_id, quantity, placed)
        VALUES (:customer, :product, :quantity, FROM_UNIXTIME(1700000000))');
    foreach ([...range(0, 7), 0, 1000] as $i) { // the last two are a duplicate and an orphan
        try {
            $order->execute(['customer' => $first + $i, 'product' => $tea, 'quantity' => $i + 1]);
            show(run($db, 'SELECT quantity, placed FROM orders WHERE id = ?', [$db->lastInsertId()]));
        } catch (PDOException $error) {
            echo "refused: {$error->getCode()} {$error->errorInfo[1]}\n";
        }
    }
}

function change(PDO $db): void
{
    $db->beginTransaction();
    echo 'changed: ', run($db, 'UPDATE orders SET quantity = ? WHERE quantity <= ?', [3, 3])->rowCount(), "\n";
    $db->exec('SAVEPOINT inner_work');
    echo 'deleted: ', $db->exec('DELETE FROM customers'), "\n";
    $db->exec('ROLLBACK TO SAVEPOINT inner_work');
    run($db, 'DELETE FROM customers WHERE name = ?', ['Bob']);
    var_dump($db->inTransaction(), $db->commit(), $db->inTransaction());
}

function read(PDO $db): void
{
    // The columns' flags depend on the server's plan, which the hints keep from following its statistics.
    $page = $db->prepare('SELECT STRAIGHT_JOIN name, sku, quantity, quantity * price AS total FROM customers c
        JOIN orders o FORCE INDEX (one_each) ON o.customer_id = c.id
        JOIN products p FORCE INDEX (PRIMARY) ON p.id = o.product_id ORDER BY name LIMIT ? OFFSET ?');
    foreach ([0, 3, 6] as $offset) {
        $page->execute([3, $offset]);
        show($page);
    }
    echo json_encode(array_map($page->getColumnMeta(...), [0, 1, 2])), "\n";
    show(run($db, 'SELECT COUNT(*), AVG(quantity), MAX(placed) FROM orders WHERE quantity > ?', [1]));
}

function inspect(PDO $db): void
{
    show(run($db, 'SHOW TABLES'));
    show(run($db, 'SHOW COLUMNS FROM orders'));
    show(run($db, "SHOW VARIABLES LIKE 'time_zone'"));
    show(run($db, 'SELECT constraint_name, referenced_table_name, delete_rule
        FROM information_schema.referential_constraints WHERE constraint_schema = ? ORDER BY 1', [getenv('DB_NAME')]));
}

$dsn = sprintf('mysql:host=%s;port=%s;dbname=%s', getenv('DB_HOST'), getenv('DB_PORT'), getenv('DB_NAME'));
$db = new PDO($dsn, getenv('DB_USER'), getenv('DB_PASSWORD'), [PDO::ATTR_EMULATE_PREPARES => false]);
migrate($db);
fill($db);
change($db);
read($db);
inspect($db);
echo "done\n";
