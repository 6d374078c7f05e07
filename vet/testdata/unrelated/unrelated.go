// Package unrelated uses the lock tag for something else.
package unrelated

import "sync"

type Cache struct {
	mu       sync.Mutex
	Entries  map[string]int `lock:"mu"`
	Version  int            `lock:"name=version"`
	Parent   *Cache         `lock:"optimistic"`
	OnEvict  func(string)   `lock:"mu"`
	OnChange func()         `lock:"owner=mu" lockorder:"2"`
	OnRead   func()         `lock:"read"`
}
