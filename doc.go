// Package taglock is declarative locking for Go services: tag a function field,
// and calls to it run under a lock, in one process or across many.
//
// This package has no code. Start with package proxy, or with package fxmodule
// in an fx application, and choose a backend under lockers.
package taglock
