package service

import "strconv"

// KeyIdentities spells each key of a function that is Locked and not Broken, as
// [keyexpr.Expr.Identity] does, so that the analyzer can compare two functions' locks.
func (fn Func) KeyIdentities(value func(param int, path string) string) []string {
	if len(fn.exprs) == 0 {
		return []string{strconv.Quote(fn.family)}
	}
	identities := make([]string, len(fn.exprs))
	for i, e := range fn.exprs {
		identities[i] = e.Identity(fn.family+":", value)
	}
	return identities
}
