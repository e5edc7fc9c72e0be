DO $$ BEGIN
	IF to_regclass('shops') IS NOT NULL THEN RETURN; END IF;
	CREATE TABLE shops (
		id     bigint PRIMARY KEY,
		name   text NOT NULL,
		city   text,
		rating numeric(2,1) CHECK (rating BETWEEN 0 AND 5),
		visits bigint NOT NULL DEFAULT 0
	);
	INSERT INTO shops (id, name, city, rating)
	SELECT id,
		(ARRAY['Harbour', 'Corner', 'Old Town', 'Riverside', 'Market'])[id % 5 + 1] || ' ' ||
			(ARRAY['Books', 'Bakery', 'Cycles', 'Coffee', 'Flowers', 'Noodles', 'Records'])[id % 7 + 1],
		(ARRAY['Lisbon', 'Osaka', 'Nairobi', 'Lima', 'Utrecht', 'Hanoi'])[id % 6 + 1],
		3 + id * 13 % 21 / 10.0
	FROM generate_series(1, 1000) AS id;
END $$
