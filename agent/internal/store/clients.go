package store

// UpdateForClient is Update for a request to the API. Requests queue among themselves first, so however many there are,
// only one stands in the queue that controllers join.
func (s *Store) UpdateForClient(change func(*Tx) error) error {
	s.clients.Lock()
	defer s.clients.Unlock()
	return s.Update(change)
}
