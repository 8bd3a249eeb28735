pragma auto_vacuum = 2;
pragma application_id = 1299530593;
pragma user_version = 1;
pragma journal_mode = wal;
begin;
CREATE TABLE "grants" (
   "id" INTEGER PRIMARY KEY,
   "record" BLOB NOT NULL
);
CREATE TABLE "bookings" (
   "id" TEXT PRIMARY KEY,
   "record" BLOB NOT NULL
);
insert into bookings values ('r1', cast('{"id":"r1","number":1,"member":"","name":"","request":"546471347c68930f119946ae40ffd88f","start":1798871912.132937,"end":1798875512.132937,"needs":{"site:/local":1}}' as blob));
CREATE TABLE "usage" (
   "id" TEXT PRIMARY KEY,
   "record" BLOB NOT NULL
);
CREATE TABLE "counters" (
   "grants" INTEGER NOT NULL,
   "bookings" INTEGER NOT NULL
);
insert into counters values (0, 1);
CREATE TABLE "facts" (
   "name" TEXT PRIMARY KEY,
   "value" TEXT NOT NULL
);
insert into facts values ('aged_to', '1798785512.2479708');
commit;
