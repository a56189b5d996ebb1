package catalog

// Latest returns the present snapshot of the catalog that the cluster is part of. See Catalog.Current.
func (c *Cluster) Latest() *Snapshot { return c.tracker.catalog.Current() }
