-- Whether approving the hold lifts a denial, which its reviewer must be told.
ALTER TABLE holds ADD COLUMN exception INTEGER NOT NULL DEFAULT 0;
