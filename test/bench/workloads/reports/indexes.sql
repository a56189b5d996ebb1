ALTER TABLE countries ADD INDEX (zone_id);
ALTER TABLE suppliers ADD INDEX (country_id);
ALTER TABLE customers ADD INDEX (country_id);
ALTER TABLE offers ADD INDEX (product_id, supplier_id), ADD INDEX (supplier_id);
ALTER TABLE orders ADD INDEX (customer_id);
ALTER TABLE items ADD INDEX (product_id, supplier_id), ADD INDEX (supplier_id);
