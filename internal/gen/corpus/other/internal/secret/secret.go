// Package secret cannot be imported by the corpus.
package secret

// Code is a type that only package other can name.
type Code int
