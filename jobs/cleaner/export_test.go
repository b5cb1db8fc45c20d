package cleaner

// DisableJitter gives every backoff its full length. Call it before the first cycle.
func (c *Cleaner) DisableJitter() { c.jitter = false }
