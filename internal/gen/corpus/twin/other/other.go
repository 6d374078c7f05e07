// Package other has the name of another package that the corpus imports.
package other

// Thing is used through a dot import.
type Thing string

// Pair is a generic imported type.
type Pair[K comparable, V any] struct {
	Key   K
	Value V
}
