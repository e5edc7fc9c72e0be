package feed_test

import (
	"testing"

	"levee/test/harness"
)

func TestQueryThatComesToReadAnUnfollowedTableIsNotCached(t *testing.T) {
	env := newEnv(t, harness.Options{}, shopsSQL+`CREATE VIEW titles AS SELECT id, name FROM shops;
		CREATE TABLE suffixes (suffix text); INSERT INTO suffixes VALUES ('!')`)
	proxies := env.StartN(1, `keyspaces: [{pattern: "title:{id}", query: "SELECT name FROM titles WHERE id = $1",
  value: name, depends_on: {shops: {id: id}}, ttl: 1h}]`)
	cached(t, proxies, "title:1", "old")
	env.Exec(`CREATE OR REPLACE VIEW titles AS SELECT id, name || suffix AS name FROM shops, suffixes`)
	proxies[0].AwaitLog("which depends_on does not name")
	shows(t, proxies, "title:1", "old!")
	env.Exec(`UPDATE suffixes SET suffix = '?'`)
	proxies[0].Dial().Expect("old?", "GET", "title:1")
}

func TestValueThatReadsATableUnseenIsNotCached(t *testing.T) {
	env := newEnv(t, harness.Options{}, shopsSQL+`CREATE TABLE rates (n int); INSERT INTO rates VALUES (1);
		CREATE TYPE cents AS (n int); CREATE FUNCTION to_cents(int) RETURNS cents LANGUAGE sql AS 'SELECT $1 * n FROM rates';
		CREATE CAST (int AS cents) WITH FUNCTION to_cents`)
	proxies := env.StartN(1, `keyspaces: [{pattern: "price:{id}", value: n, depends_on: {shops: {id: id}}, ttl: 1h,
  query: "SELECT CASE WHEN id > 1 THEN (id::cents).n ELSE 0 END AS n FROM shops WHERE id = $1"}]`)
	cached(t, proxies, "price:1", "0")
	client := proxies[0].Dial()
	client.Expect("2", "GET", "price:2")
	proxies[0].AwaitLog("public.rates")
	env.Exec(`UPDATE rates SET n = 5`)
	client.Expect("10", "GET", "price:2")
}
