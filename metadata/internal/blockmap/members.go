package blockmap

import "github.com/steadfs/steadfs/internal/cluster/config"

// Follow takes in the settings and the DataNodes of a config under a newer roster.
func (m *Map) Follow(cfg *config.Config) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.config, m.cfg = cfg, cfg.Storage
	for _, d := range cfg.DataNodes {
		n := m.ensure(d.Name)
		if n.configured = true; n.beat == nil {
			n.address, n.rack = d.Address, d.Rack
		}
	}
	for _, n := range m.nodes {
		if !n.removed && cfg.Removed(n.name) {
			n.removed, n.beat = true, nil
			m.table.beginReport(n)
			m.table.finishReport(n)
			m.warden.dropOrders(n)
			m.warden.markAll()
			clear(m.pools)
		}
	}
}
