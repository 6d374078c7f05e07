// Package corpus holds, in its tests, awkward services and the code generated for
// them, so that the compiler and package proxy check the generator's output.
package corpus

//go:generate go tool taglock gen
