package engine

// A table is a map that gives its memory back when it empties after a crowd,
// which a plain one never does. The zero value is ready.
type table[V any] struct {
	entries map[string]*V
	crowded bool
}

const crowd = 1024

func (t *table[V]) put(key string, value *V) {
	if t.entries == nil {
		t.entries = map[string]*V{}
	}
	t.entries[key] = value
	if len(t.entries) > crowd {
		t.crowded = true
	}
}

func (t *table[V]) remove(key string) {
	if delete(t.entries, key); t.crowded && len(t.entries) == 0 {
		*t = table[V]{}
	}
}
