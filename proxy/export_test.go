package proxy

import "reflect"

// NewReflected is New as it is for a service with no generated code.
func NewReflected[S any](b *Builder, impl any) (*S, error) {
	proxy := new(S)
	if err := b.fill(reflect.ValueOf(proxy), impl, nil); err != nil {
		return nil, err
	}
	return proxy, nil
}
