// Package proxy fills a struct's function fields with calls that run under a lock.
//
// A service declares its functions and their locks:
//
//	type Inventory struct {
//		Deduct func(ctx context.Context, productID int64) error `lock:"key=productID;wait=2s"`
//	}
//
// [New] fills each field from the method of the same name on an implementation
// that has no lock code. [Builder.Guard] does the same for a closure.
//
// The body runs only under its lock, its context ends before the lock can, and
// the lock is always given back. See package tags for the tag.
package proxy
