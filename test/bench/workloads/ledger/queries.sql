-- A sum that is correlated on three columns, and joins on three more
SELECT COUNT(*), SUM(a.owed)
FROM accounts a
WHERE a.owed > (
  SELECT SUM(c.amount)
  FROM invoices i JOIN charges c ON c.office = i.office AND c.desk = i.desk AND c.invoice_id = i.id
  WHERE i.office = a.office AND i.desk = a.desk AND i.account_id = a.id);

-- Twenty nested INs
SELECT COUNT(*), SUM(id) FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id IN (
  SELECT next_id FROM referrals WHERE id IN (SELECT next_id FROM referrals WHERE id <= 50))))))))))))))))))));
