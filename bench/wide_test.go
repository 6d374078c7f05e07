package bench

import "context"

type step = func(context.Context, int64) error

// Wide is a service of 20 fields, for timing start-up.
//
//taglock:reflect
type Wide struct {
	F00 step `lock:"key=arg1;wait=1s"`
	F01 step `lock:"key=arg1;wait=2s"`
	F02 step `lock:"key=arg1;wait=3s"`
	F03 step `lock:"key=arg1;wait=4s"`
	F04 step `lock:"key=arg1;wait=5s"`
	F05 step `lock:"key=arg1;wait=6s"`
	F06 step `lock:"key=arg1;wait=7s"`
	F07 step `lock:"key=arg1;wait=8s"`
	F08 step `lock:"key=arg1;wait=9s"`
	F09 step `lock:"key=arg1;wait=10s"`
	F10 step `lock:"key=arg1;wait=11s"`
	F11 step `lock:"key=arg1;wait=12s"`
	F12 step `lock:"key=arg1;wait=13s"`
	F13 step `lock:"key=arg1;wait=14s"`
	F14 step `lock:"key=arg1;wait=15s"`
	F15 step `lock:"key=arg1;wait=16s"`
	F16 step `lock:"key=arg1;wait=17s"`
	F17 step `lock:"key=arg1;wait=18s"`
	F18 step `lock:"key=arg1;wait=19s"`
	F19 step `lock:"key=arg1;wait=20s"`
}

type wide struct{}

func (wide) F00(context.Context, int64) error { return nil }
func (wide) F01(context.Context, int64) error { return nil }
func (wide) F02(context.Context, int64) error { return nil }
func (wide) F03(context.Context, int64) error { return nil }
func (wide) F04(context.Context, int64) error { return nil }
func (wide) F05(context.Context, int64) error { return nil }
func (wide) F06(context.Context, int64) error { return nil }
func (wide) F07(context.Context, int64) error { return nil }
func (wide) F08(context.Context, int64) error { return nil }
func (wide) F09(context.Context, int64) error { return nil }
func (wide) F10(context.Context, int64) error { return nil }
func (wide) F11(context.Context, int64) error { return nil }
func (wide) F12(context.Context, int64) error { return nil }
func (wide) F13(context.Context, int64) error { return nil }
func (wide) F14(context.Context, int64) error { return nil }
func (wide) F15(context.Context, int64) error { return nil }
func (wide) F16(context.Context, int64) error { return nil }
func (wide) F17(context.Context, int64) error { return nil }
func (wide) F18(context.Context, int64) error { return nil }
func (wide) F19(context.Context, int64) error { return nil }
