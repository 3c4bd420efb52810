-- Types from extensions that do not come with PostgreSQL.

-- case: PostGIS
-- extension: postgis
CREATE EXTENSION postgis;
CREATE TABLE t(id serial PRIMARY KEY, a geometry(Point, 4326), b geometry, c geography, d box2d, e geometry[]);
INSERT INTO t VALUES
  (DEFAULT, 'SRID=4326;POINT(0.1 51.123456789012345)', 'POLYGON Z ((0 0 1, 1 0 1, 1 1 1, 0 0 1))', 'LINESTRING(179 0, -179 0)', 'BOX(0 0,1 1)', ARRAY['POINT(1 2)'::geometry, 'POINT(3 4)']),
  (DEFAULT, 'SRID=4326;POINT EMPTY', ST_Buffer('POINT(0 0)'::geometry, 1, 2000), NULL, NULL, '{}');
CREATE INDEX ON t USING gist (a);
-- exercise

-- case: pgvector
-- extension: vector
CREATE EXTENSION vector;
CREATE TABLE t(id serial PRIMARY KEY, a vector(3), b vector, c halfvec(2), d sparsevec(5));
INSERT INTO t VALUES
  (DEFAULT, '[0.1,-0,1e-30]', array_fill(0.12345678::real, ARRAY[4000])::vector, '[0.333,65504]', '{1:1.5,5:2}/5'),
  (DEFAULT, '[1,2,3]', '[1]', NULL, '{}/5');
CREATE INDEX ON t USING hnsw (a vector_l2_ops);
-- exercise
