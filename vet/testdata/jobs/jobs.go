// Package jobs makes a guard that package app conflicts with.
package jobs

import "github.com/taglock/taglock/proxy"

func Guard(b *proxy.Builder) (*proxy.Guard, error) { return b.Guard("name=report") }
