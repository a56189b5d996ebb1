ALTER TABLE invoices ADD INDEX (office, desk, account_id);
