<!-- A made-up site in the XML of GLUE 1. -->
<Site UniqueID="moor" xmlns="http://infnforge.cnaf.infn.it/glueschema/Spec/V13">
  <Cluster UniqueID="moor">
    <ComputingElement UniqueID="ce.moor.example:2119/jobmanager-lsf-all">
      <Info><LRMSType>lsf</LRMSType><TotalCPUs>20</TotalCPUs></Info>
      <State Status="Production" FreeJobSlots="8"/>
      <ACL><Rule>VO:ice</Rule></ACL>
      <VOView LocalID="ice"><ACL><Rule>VO:ice</Rule></ACL><FreeJobSlots>3</FreeJobSlots></VOView>
    </ComputingElement>
    <SubCluster UniqueID="all">
      <Host><MainMemory RAMSize="4096"/><Architecture SMPSize="4"/></Host>
      <RunTimeEnv><Variable>MPICH2</Variable></RunTimeEnv>
    </SubCluster>
  </Cluster>
</Site>
