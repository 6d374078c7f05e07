package proxy

import (
	"fmt"

	"github.com/taglock/taglock/internal/service"
)

// ErrKey means that a call's arguments gave no usable key, so it did not run.
var ErrKey = service.ErrKey

// Error is how a guarded call reports a failure of its lock. [errors.Is] tells
// which: ErrKey, the error of the caller's context, or one of package lockers.
type Error struct {
	// Method is the field, such as "shop.Inventory.Deduct", or a guard's name.
	Method string
	// Key is the lock. Of several, it is the last one waited for, or else the
	// first. For ErrKey it is the key's template.
	Key string
	// Err is the cause. After a loss it also wraps the body's own error.
	Err error

	ran bool
}

func (e *Error) Error() string { return fmt.Sprintf("taglock: %s: %q: %v", e.Method, e.Key, e.Err) }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// NotRun reports whether err says that the body never started, so that the call
// can safely be made again. It is false if the body ran and passed on the
// refusal of a nested call.
func NotRun(err error) bool {
	refused, ran := outermost(err)
	return refused && !ran
}

// outermost says what the outermost guarded calls in err's tree report.
func outermost(err error) (refused, ran bool) {
	switch e := err.(type) { //nolint:errorlint // this is the walk that errors.As would cut short
	case *Error:
		return !e.ran, e.ran
	case *ranError:
		return false, true
	case interface{ Unwrap() error }:
		return outermost(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range e.Unwrap() {
			partRefused, partRan := outermost(part)
			refused, ran = refused || partRefused, ran || partRan
		}
	}
	return refused, ran
}

// A ranError is a body's error that would otherwise pass for a refusal.
type ranError struct{ error }

func (e *ranError) Unwrap() error { return e.error }

// ownError returns a body's error as it is, unless [NotRun] would misread it.
func ownError(err error) error {
	if err != nil && NotRun(err) {
		return &ranError{err}
	}
	return err
}
