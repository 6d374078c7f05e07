package vet

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/taglock/taglock/internal/shape"
)

// checkLifetimes finds the parameters and results whose work goes on after the
// function has returned, and so after the lock is released.
func (g *guarded) checkLifetimes() {
	for _, param := range g.params {
		if t := within(param, isTransaction); t != nil {
			g.failf("", "it takes an open transaction (%s), which commits after the lock is released: begin and commit it inside the method", t)
		}
	}
	for _, result := range g.Type.Signature().Results {
		if message := outlives(result); message != "" {
			g.failf("", "%s", message)
		}
	}
}

// outlives says what is wrong with returning a result from under a lock, if anything.
func outlives(result shape.Type) string {
	if t := within(result, isTransaction); t != nil {
		return fmt.Sprintf("it returns an open transaction (%s), which commits after the lock is released: commit it before returning", t)
	}
	if t := within(result, isRows); t != nil {
		return fmt.Sprintf("it returns rows (%s), which are read after the lock is released: scan them, and return the values", t)
	}
	if t := within(result, isIterator); t != nil {
		return fmt.Sprintf("it returns an iterator (%s), which runs after the lock is released: collect the values, and return those", t)
	}
	return ""
}

// within returns t, its element or one of its exported fields: the first that matches.
func within(t shape.Type, matches func(shape.Type) bool) shape.Type {
	if matches(t) {
		return t
	}
	if k := t.Kind(); k == reflect.Slice || k == reflect.Array || k == reflect.Map {
		if t = t.Elem(); matches(t) {
			return t
		}
	}
	if t = shape.Indirect(t); t.Kind() == reflect.Struct {
		for _, f := range t.Fields() {
			if f.Exported() && matches(f.Type) {
				return f.Type
			}
		}
	}
	return nil
}

func hasMethods(t shape.Type, names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		_, ok := shape.Receiver(t).Method(name)
		return !ok
	})
}

func isTransaction(t shape.Type) bool { return hasMethods(t, "Commit", "Rollback") }

func isRows(t shape.Type) bool {
	if hasMethods(t, "Next", "Scan") || hasMethods(t, "Next", "Close", "Err") {
		return true
	}
	// A single row is fetched by its Scan. Plain values have a Scan too, as sql.Scanner.
	path, name := shape.Indirect(t).Name()
	scan, ok := shape.Receiver(t).Method("Scan")
	return ok && scan.Variadic || name == "BatchResults" && strings.Contains(path, "/pgx")
}

// isIterator matches iter.Seq, iter.Seq2 and any other function that range takes.
func isIterator(t shape.Type) bool {
	if t.Kind() != reflect.Func {
		return false
	}
	sig := t.Signature()
	if len(sig.Params) != 1 || len(sig.Results) != 0 || sig.Params[0].Kind() != reflect.Func {
		return false
	}
	yield := sig.Params[0].Signature()
	return len(yield.Params) <= 2 && len(yield.Results) == 1 && yield.Results[0].Kind() == reflect.Bool
}
