package lockers

import "errors"

// The reasons for which a guarded call fails. Test for them with [errors.Is].
var (
	// ErrBusy means that the lock was taken for the whole wait.
	ErrBusy = errors.New("lock is busy")
	// ErrLost means that the lock ended before the work did, which may therefore
	// have overlapped another holder's.
	ErrLost = errors.New("lock was lost")
	// ErrUnavailable means that the backend failed or did not answer.
	ErrUnavailable = errors.New("lock backend is unavailable")
	// ErrDeadlock means that the wait could never have ended in a grant.
	ErrDeadlock = errors.New("waiting for the lock would deadlock")
	// ErrClosed means that shutdown has begun.
	ErrClosed = errors.New("locking is shut down")
)
