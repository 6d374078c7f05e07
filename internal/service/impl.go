package service

import (
	"reflect"
	"slices"
	"strings"

	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/internal/suggest"
)

// method checks that the implementation has a method with that name and signature.
func (c *checker) method(name string, want shape.Signature, context string) {
	if c.impl == nil {
		return
	}
	if got, ok := c.impl.Method(name); ok {
		if !got.Identical(want) {
			c.failf("%smethod %s of %s is a %s, but the field is a %s: make them the same", context, name, c.impl, got, want)
		}
		return
	}
	if _, ok := shape.Receiver(c.impl).Method(name); ok {
		c.failf("%smethod %s has a pointer receiver: pass a *%s as the implementation", context, name, c.impl)
		return
	}
	candidates := c.impl.Methods()
	if context != "" {
		candidates = append(candidates, "skip", "error")
	}
	c.failf("%s%s has no exported method %s: %s", context, c.impl, name, suggest.Hint(name, candidates, "add one that is a "+want.String()))
}

func isSelf(tag string) bool { return strings.EqualFold(strings.Trim(tag, "; \t"), "self") }

// selfFields finds the implementation's fields that are to hold the proxy.
func (c *checker) selfFields() {
	impl := shape.Indirect(c.impl)
	if impl.Kind() != reflect.Struct {
		return
	}
	c.inImpl = true
	for _, m := range shape.Members(impl) {
		c.member = m
		tag, tagged := m.Tag.Lookup(lockTag)
		if m.Type.Kind() == reflect.Func && slices.ContainsFunc(m.Via, func(f shape.Field) bool { return f.Type.Kind() == reflect.Pointer }) {
			continue // an embedded pointer may be the proxy of another service
		}
		c.structTag([]string{lockTag})
		switch {
		case !tagged:
		case !isSelf(tag):
			c.failf(`only lock:"self" has a meaning on an implementation: move this tag to a function field of %s`, c.service)
		case m.Type.Kind() != reflect.Pointer || m.Type.Elem().Kind() != reflect.Struct:
			c.failf(`a lock:"self" field holds the proxy, and this is a %s: make it a *%s`, m.Type, c.service)
		case !m.Exported():
			c.failf(`an unexported lock:"self" field cannot be filled: export it`)
		case !shape.Identical(m.Type.Elem(), c.service): // one implementation may serve two services
		case c.impl.Kind() != reflect.Pointer:
			c.failf(`a lock:"self" field cannot be filled in a copy: pass a *%s as the implementation`, c.impl)
		default:
			c.Self = append(c.Self, m.Index)
		}
	}
}
