package backend

// Writable is an SQL condition that holds on a server that takes writes. A reader of Aurora has only innodb_read_only.
const Writable = "(CONCAT(@@read_only) IN ('0', 'OFF') AND CONCAT(@@innodb_read_only) IN ('0', 'OFF'))"
