// Package faults is the fault harness. It has only tests: worker processes make
// guarded calls on real servers while processes, connections and servers fail,
// and the recorded history is checked against the promises. See docs/faults.md.
package faults
