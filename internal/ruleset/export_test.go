package ruleset

func (p *Program) Catalog() *Catalog { return p.catalog }

func (r Result) Err() error { return r.err }
