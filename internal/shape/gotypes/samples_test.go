package gotypes_test

// This file is both compiled and type-checked by the test, so it imports nothing.

type id int

func (id) String() string     { return "" }
func (*id) Set(...byte) error { return nil }

type pair[K comparable, V any] struct {
	Key   K
	Value V
}

func (p pair[K, V]) Get() (K, V) { return p.Key, p.Value }

type bytes = []byte

type samples struct {
	Alias     bytes
	Bytes     []uint8
	Rune      rune
	Named     id
	Pointer   *id
	Error     error
	Any       any
	Interface interface{ String() string }
	Generic   pair[id, map[string]*pair[byte, any]]
	Array     [2]chan<- id
	Func      func(id id, rest ...any) (int, error)
	Struct    struct {
		id
		A int `k:"v"`
	}
}
