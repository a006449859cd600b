package credential

// Inherit takes over the AWS keys, Kerberos tickets and OAuth tokens that old holds for unchanged logins,
// so that a reload does not depend on their issuers. It is for a loaded value that is not yet in use.
func (u *Upstream) Inherit(old *Upstream) {
	held := map[string][]*SASL{}
	for _, s := range old.SASLs() {
		held[s.Account()] = append(held[s.Account()], s)
	}
	for _, s := range u.SASLs() {
		for _, before := range held[s.Account()] {
			if s.inherit(before) {
				break
			}
		}
	}
}

func (s *SASL) inherit(old *SASL) bool {
	switch {
	case s.iam != nil && old.iam != nil && s.AWS == old.AWS:
		s.iam.keys = old.iam.keys
	case s.Kerberos != nil && old.Kerberos != nil && old.Kerberos.tickets.CanReplace(s.Kerberos.tickets):
		s.Kerberos.tickets = old.Kerberos.tickets
	case s.ClientCredentials != nil && old.ClientCredentials != nil && s.ClientCredentials.asksAs(old.ClientCredentials):
		s.ClientCredentials.held = old.ClientCredentials.held
	default:
		return false
	}
	return true
}
