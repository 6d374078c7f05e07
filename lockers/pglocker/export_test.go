package pglocker

import "time"

// SweepEvery sets how often expired rows are deleted.
func SweepEvery(d time.Duration) Option { return func(o *options) { o.sweepEvery = d } }
