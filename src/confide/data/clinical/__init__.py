"""Health records: OMOP CDM 5.4, and FHIR bulk exports."""
