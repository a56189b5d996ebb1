package test

import "fmt"

// A wholesaler's tables and transactions are those of TPC-C, with fewer rows and columns.
const wholesaleTables = `
warehouses: {key: w, algorithm: mod}
districts: {key: w, algorithm: mod}
customers: {key: w, algorithm: mod}
history: {key: w, algorithm: mod}
orders: {key: w, algorithm: mod}
new_orders: {key: w, algorithm: mod}
order_lines: {key: w, algorithm: mod}
stock: {key: w, algorithm: mod}
items: {global: true}`

const (
	warehouses   = 8
	districts    = 10 // of each warehouse
	customers    = 60 // of each district
	surnames     = 20
	itemsInStock = 1000
)

func openWholesale(c *client) {
	const all = warehouses * districts
	district := func(i int) string { return fmt.Sprint(i%all/districts, ", ", i%districts) }
	c.exec(
		"CREATE TABLE warehouses (w INT PRIMARY KEY, tax INT DEFAULT 7, paid BIGINT DEFAULT 0)",
		"CREATE TABLE districts (w INT, d INT, next_order INT DEFAULT 5, paid BIGINT DEFAULT 0, PRIMARY KEY (w, d))",
		"CREATE TABLE customers (w INT, d INT, c INT, surname INT, balance BIGINT DEFAULT 0, PRIMARY KEY (w, d, c), KEY (w, d, surname))",
		"CREATE TABLE history (w INT, d INT, c INT, amount INT)",
		"CREATE TABLE orders (w INT, d INT, o INT, c INT, carrier INT, PRIMARY KEY (w, d, o), KEY (w, d, c, o))",
		"CREATE TABLE new_orders (w INT, d INT, o INT, PRIMARY KEY (w, d, o))",
		"CREATE TABLE order_lines (w INT, d INT, o INT, line INT, item INT, amount INT, delivered INT DEFAULT 0, PRIMARY KEY (w, d, o, line))",
		"CREATE TABLE stock (w INT, item INT, quantity INT DEFAULT 50, PRIMARY KEY (w, item))",
		"CREATE TABLE items (item INT PRIMARY KEY, price INT DEFAULT 3)",
		"INSERT INTO warehouses (w) VALUES "+rowsOf(warehouses, func(i int) string { return fmt.Sprint(i) }),
		"INSERT INTO districts (w, d) VALUES "+rowsOf(all, district),
		"INSERT INTO customers (w, d, c, surname) VALUES "+
			rowsOf(all*customers, func(i int) string { return fmt.Sprint(district(i), ", ", i/all, ", ", i/all%surnames) }),
		"INSERT INTO orders (w, d, o, c) VALUES "+rowsOf(all*5, func(i int) string { return fmt.Sprint(district(i), ", ", i/all, ", ", i/all) }),
		"INSERT INTO new_orders VALUES "+rowsOf(all*5, func(i int) string { return fmt.Sprint(district(i), ", ", i/all) }),
		"INSERT INTO stock (w, item) VALUES "+rowsOf(warehouses*itemsInStock, func(i int) string { return fmt.Sprint(i/itemsInStock, ", ", i%itemsInStock) }),
		"INSERT INTO items (item) VALUES "+rowsOf(itemsInStock, func(i int) string { return fmt.Sprint(i) }),
	)
}

type warehouse int

// serve runs one transaction of the standard mix.
func (w warehouse) serve(t *teller) {
	t.ask("BEGIN")
	switch d, n := t.random.IntN(districts), t.random.IntN(100); {
	case n < 45:
		w.newOrder(t, d)
	case n < 88:
		w.payment(t, d)
	case n < 92:
		w.orderStatus(t, d)
	case n < 96:
		w.delivery(t)
	default:
		w.stockLevel(t, d)
	}
	t.ask("COMMIT")
}

// orAnother returns another warehouse in some per cent of the cases.
func (w warehouse) orAnother(t *teller, percent int) warehouse {
	if t.random.IntN(100) >= percent {
		return w
	}
	return (w + 1 + warehouse(t.random.IntN(warehouses-1))) % warehouses
}

func (w warehouse) newOrder(t *teller, d int) {
	c := t.random.IntN(customers)
	t.ask("SELECT balance, tax FROM customers JOIN warehouses USING (w) WHERE w = ? AND d = ? AND c = ?", w, d, c)
	o := sumOf(t.numbers("SELECT next_order FROM districts WHERE w = ? AND d = ? FOR UPDATE", w, d))
	t.ask("UPDATE districts SET next_order = next_order + 1 WHERE w = ? AND d = ?", w, d)
	t.ask("INSERT INTO orders (w, d, o, c) VALUES (?, ?, ?, ?)", w, d, o, c)
	t.ask("INSERT INTO new_orders VALUES (?, ?, ?)", w, d, o)
	lines := 5 + t.random.IntN(11)
	for line := range lines {
		item, supplier := line*(itemsInStock/lines)+t.random.IntN(itemsInStock/lines), w.orAnother(t, 1) // in order, as drivers sort them
		price := sumOf(t.numbers("SELECT price FROM items WHERE item = ?", item))
		quantity := sumOf(t.numbers("SELECT quantity FROM stock WHERE w = ? AND item = ? FOR UPDATE", supplier, item))
		t.ask("UPDATE stock SET quantity = ? WHERE w = ? AND item = ?", (quantity+86)%91, supplier, item)
		t.ask("INSERT INTO order_lines (w, d, o, line, item, amount) VALUES (?, ?, ?, ?, ?, ?)", w, d, o, line, item, 5*price)
	}
}

// findCustomer goes by the surname in most cases, with a read that takes no locks.
func (w warehouse) findCustomer(t *teller, d int) int {
	if t.random.IntN(100) < 60 {
		if found := t.numbers("SELECT c FROM customers WHERE w = ? AND d = ? AND surname = ? ORDER BY c", w, d, t.random.IntN(surnames)); found != nil {
			return found[len(found)/2]
		}
	}
	return t.random.IntN(customers)
}

func (w warehouse) payment(t *teller, d int) {
	amount, home := 1+t.random.IntN(5000), w.orAnother(t, 15)
	t.ask("UPDATE warehouses SET paid = paid + ? WHERE w = ?", amount, w)
	t.ask("SELECT tax FROM warehouses WHERE w = ?", w)
	t.ask("UPDATE districts SET paid = paid + ? WHERE w = ? AND d = ?", amount, w, d)
	t.ask("SELECT paid FROM districts WHERE w = ? AND d = ?", w, d)
	c := home.findCustomer(t, d)
	t.ask("SELECT balance FROM customers WHERE w = ? AND d = ? AND c = ?", home, d, c)
	t.ask("UPDATE customers SET balance = balance - ? WHERE w = ? AND d = ? AND c = ?", amount, home, d, c)
	t.ask("INSERT INTO history VALUES (?, ?, ?, ?)", w, d, c, amount)
}

func (w warehouse) orderStatus(t *teller, d int) {
	c := w.findCustomer(t, d)
	t.ask("SELECT balance FROM customers WHERE w = ? AND d = ? AND c = ?", w, d, c)
	o := sumOf(t.numbers("SELECT o FROM orders WHERE w = ? AND d = ? AND c = ? ORDER BY o DESC LIMIT 1", w, d, c))
	t.ask("SELECT item, amount, delivered FROM order_lines WHERE w = ? AND d = ? AND o = ?", w, d, o)
}

func (w warehouse) delivery(t *teller) {
	for d := range districts {
		for _, o := range t.numbers("SELECT o FROM new_orders WHERE w = ? AND d = ? ORDER BY o LIMIT 1", w, d) {
			const ofOrder = " WHERE w = ? AND d = ? AND o = ?"
			t.ask("DELETE FROM new_orders"+ofOrder, w, d, o)
			c := sumOf(t.numbers("SELECT c FROM orders"+ofOrder, w, d, o))
			t.ask("UPDATE orders SET carrier = 1"+ofOrder, w, d, o)
			t.ask("UPDATE order_lines SET delivered = 1"+ofOrder, w, d, o)
			amount := sumOf(t.numbers("SELECT COALESCE(SUM(amount), 0) FROM order_lines"+ofOrder, w, d, o))
			t.ask("UPDATE customers SET balance = balance + ? WHERE w = ? AND d = ? AND c = ?", amount, w, d, c)
		}
	}
}

func (w warehouse) stockLevel(t *teller, d int) {
	o := sumOf(t.numbers("SELECT next_order FROM districts WHERE w = ? AND d = ?", w, d))
	t.ask("SELECT COUNT(DISTINCT item) FROM order_lines JOIN stock USING (w, item) WHERE w = ? AND d = ? AND o >= ? AND quantity < 15", w, d, o-20)
}
