-- Copies that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('blog schema'));

DO $$ BEGIN
    IF to_regclass('users') IS NOT NULL THEN RETURN; END IF;
    CREATE TABLE users (id bigserial PRIMARY KEY, name text NOT NULL);
    CREATE TABLE posts (
        id bigserial PRIMARY KEY,
        author_id int8 NOT NULL REFERENCES users ON DELETE CASCADE,
        title text NOT NULL
    );
    CREATE INDEX ON posts (author_id, id);
    -- The feed must learn who a post's author was, and that column is not in the key.
    ALTER TABLE posts REPLICA IDENTITY FULL;
    CREATE TABLE follows (
        follower_id int8 REFERENCES users ON DELETE CASCADE,
        followed_id int8 REFERENCES users ON DELETE CASCADE,
        PRIMARY KEY (follower_id, followed_id)
    );
END $$;
