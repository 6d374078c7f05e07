// Package fxapp pairs services for fx.
package fxapp

import "github.com/taglock/taglock/fxmodule"

type Report struct {
	Run  func() error `lock:""`
	Send func() error `lock:""` // want `no exported method Send`
}

type report struct{}

func (r report) Run() error { return nil }

func (r report) Again() error {
	return r.Run() // want `Again holds no lock: add a field Self \*Report`
}

var _ = []any{fxmodule.Proxy[Report, report], fxmodule.Proxy[Report, any]}
