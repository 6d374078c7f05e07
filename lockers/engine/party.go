package engine

const (
	// minCrowd is how many calls must hold or want locks for their tries to meet in a batch.
	minCrowd = 8
	// maxParty bounds how many holders one notification sets checking.
	maxParty = 64
	// partyPause is how many first tries go alone after a refusal. One in a party wastes
	// an op, which costs about as much as that many grants save.
	partyPause = 8
)

// A party is the first tries on exclusive locks that are made at about one time, with
// [Config.ShareTokens]. They have one token, so a driver can send it once for all.
// These take no place in a queue: a notification would reach every claim of the token.
//
// No key comes twice in a party: a claim keeps others on its key out of the lane, and
// the party closes as soon as one leaves. l.mu guards it.
type party struct {
	token *token // nil while none is open
	pause int    // first tries still to be made alone
}

// firstToken returns the token for a claim that has entered ln without waiting, and
// whether that is a party's. It is called with l.mu held.
func (l *Locker) firstToken(ln *lane) (t *token, inParty bool) {
	p := &l.party
	if !l.cfg.ShareTokens || ln.class != exclusiveLane || l.active.Load() < minCrowd {
		return l.newToken(1), false
	}
	if p.pause > 0 {
		p.pause--
		return l.newToken(1), false
	}
	if p.token == nil || len(p.token.claims) == maxParty {
		p.token = l.newToken(maxParty / 2)
	}
	return p.token, true
}

// close ends the open party, if t is its token.
func (p *party) close(t *token) {
	if p.token == t {
		p.token = nil
	}
}

// answered takes in the answer to any try. Later ones would be in another batch.
func (p *party) answered(c *claim, op *Op) {
	p.close(c.token)
	if !op.OK && c.wake == nil && c.lane.class == exclusiveLane {
		p.pause = partyPause
	}
}

// leaveParty gives c a token to wait under, unless a try with no answer may yet be
// granted under the party's.
func (c *claim) leaveParty() {
	if c.onServer {
		return
	}
	c.l.mu.Lock()
	defer c.l.mu.Unlock()
	c.leaveToken()
	c.bear(c.l.newToken(1))
}
